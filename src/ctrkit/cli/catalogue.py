"""What `ctrkit models` reports."""

from typing import Any, Literal, get_args, get_origin

from ctrkit.models.registry import MODELS, declared_options


def catalogue() -> tuple[dict[str, Any], str]:
    result, lines = {}, []
    for name, network in MODELS.items():
        options = declared_options(name)
        result[name] = {key: option.default for key, option in options.items()}
        lines.append(f"{name:<10}{network.__doc__}")
        for key, option in options.items():
            kind = option.annotation
            choices = get_args(kind) if get_origin(kind) is Literal else ()
            flag = f"--{key.replace('_', '-')} {'|'.join(choices)}"
            lines.append(f"{'':<12}{flag:<32}default: {option.default}")
    return result, "\n".join(lines)
