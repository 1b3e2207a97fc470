"""The names that users may give to generated code."""

import re

from codegen.errors import CodegenError, quoted

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t
    class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    decltype default delete do double dynamic_cast else enum explicit export extern false float for friend
    goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private
    protected public register reinterpret_cast requires restrict return short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true try typedef typeid
    typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq
"""
# NAME.h would hide a standard header, or the namespace would clash with what every program has.
_TAKEN = "stdint stddef math string stdio stdlib assert limits features time main std size_t NULL linux unix"
_LONGEST = 64


def check_identifier(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise CodegenError(
            f"the name {quoted(name)} is not a C identifier; use letters, digits and _, a letter first"
        )
    if name in _KEYWORDS.split():
        raise CodegenError(
            f"the name {quoted(name)} is a keyword of C or C++, not an identifier; choose another"
        )


def check_name(name: str) -> None:
    """The name of an export, which is a file name, a namespace and every identifier's prefix."""
    check_identifier(name)
    if name in _TAKEN.split() or name.startswith("_"):
        raise CodegenError(f"the name {quoted(name)} is reserved in C or C++; choose another")
    if len(name) > _LONGEST:
        raise CodegenError(f"the name {quoted(name)} has over {_LONGEST} characters; choose a shorter one")
