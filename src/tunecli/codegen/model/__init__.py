"""Joins the kernels of a model into one program, with its memory planned."""
