"""All the C, C++ and assembly text that codegen writes."""
