"""The weights that validated best. They wait on disk, since a second table might not fit."""

from typing import IO, Any

import numpy as np

from ctrkit.ensemble.network import NetworkMember


class BestWeights:
    def __init__(self, member: NetworkMember, file: IO[bytes]) -> None:
        self._member, self._file, self._is_kept = member, file, False

    def keep(self) -> None:
        self._write([tensor.numpy(force=True) for tensor in self._member.tensors()])

    def bring_back(self) -> None:
        self._file.seek(0)
        for tensor in self._member.tensors():
            host = tensor.cpu()
            self._file.readinto(host.view(-1).numpy().data)  # type: ignore[attr-defined]
            tensor.copy_(host)

    def state(self) -> dict[str, Any]:
        arrays, start = [], 0
        for tensor in self._member.tensors() if self._is_kept else ():
            kind = tensor.new_empty(0, device="cpu").numpy().dtype
            arrays.append(np.memmap(self._file, kind, "r", start, tuple(tensor.shape)))
            start += tensor.nbytes
        return {"arrays": [*map(self._member.gathered, arrays[:1]), *arrays[1:]]}

    def restore(self, state: dict[str, Any]) -> None:
        arrays = state["arrays"]
        self._write([*map(self._member.local_part, arrays[:1]), *arrays[1:]])

    def _write(self, arrays: list[np.ndarray]) -> None:
        self._file.seek(0)
        for array in arrays:
            self._file.write(np.ascontiguousarray(array).reshape(-1).data)
        self._file.flush()
        self._is_kept = bool(arrays)
