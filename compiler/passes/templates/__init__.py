"""The kernels of a decoder's steps, as vector statements.

A stage has one reduction over extents that follow from sizes, and lays out its own weights. These have a sum within a
sum, extents that follow from data, results that lie in their operands, or weights that two kernels share.
"""
