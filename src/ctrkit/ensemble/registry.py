"""Every kind of ensemble member, by the tag that model files know it by."""

from ctrkit.ensemble.member import Member
from ctrkit.ensemble.network import NetworkMember

MEMBERS: dict[str, type[Member]] = {"network": NetworkMember}


def tag_of(member: Member) -> str:
    return next(tag for tag, kind in MEMBERS.items() if type(member) is kind)
