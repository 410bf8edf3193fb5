"""Makes `nn.ReduceMode.ALL` a compile-time constant in njit code, as "all" is: it can decide a result's type."""

from enum import Enum, EnumMeta
from typing import Any

from numba import types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_cast, models, register_model, typeof_impl

from .._core import enums


class MemberLiteral(types.Literal, types.EnumMember):
    def __init__(self, member: Enum) -> None:
        self._literal_init(member)
        self.instance_class, self.dtype = type(member), types.int64
        types.Type.__init__(self, f"Literal[{type(member).__name__}]({member.name})")

    @property
    def key(self) -> Enum:
        return self.literal_value

    @property
    def literal_type(self) -> types.Type:
        return types.EnumMember(self.instance_class, self.dtype)


register_model(MemberLiteral)(models.EnumModel)


@lower_cast(MemberLiteral, types.EnumMember)
def _forget_value(context: Any, builder: Any, source: types.Type, target: types.Type, value: Any) -> Any:
    return value


def _typeof_member(member: Enum, context: Any) -> types.Type:
    literal = MemberLiteral(member)
    return literal if context.purpose.name == "constant" else literal.literal_type


def _define(enum: Any) -> None:
    @infer_getattr
    class Members(AttributeTemplate):
        key = types.EnumClass(enum, types.int64)

        def generic_resolve(self, kind: types.Type, name: str) -> types.Type:
            return MemberLiteral(enum[name]) if name in enum.__members__ else None

    typeof_impl.register(enum)(_typeof_member)


for _enum in vars(enums).values():
    if isinstance(_enum, EnumMeta) and _enum is not Enum:
        _define(_enum)
