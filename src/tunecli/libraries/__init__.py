"""Vendor libraries, which may compute a stage in place of generated code.

Each module here but `registry` is one library, has a `LIBRARY`, and is listed in `registry`.
"""
