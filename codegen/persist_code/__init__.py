"""From a policy or a program to source text, through the templates."""

from codegen.persist_code.cpp import Code, save_code, save_code_split

__all__ = ["Code", "save_code", "save_code_split"]
