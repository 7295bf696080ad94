"""Compiles a suite's kernels on the cores that its tests leave idle.

A compile worker is a fork of a process that runs tests. It imports none of the suite, makes no
driver call, and only fills the compiler's own cache, under the compiler's own key. A test then
finds its kernel there, or else compiles it as it would have anyway. So a compile worker that is
slow, wrong about what is needed, or dead costs time, and never a result.

The daemon chooses what is compiled next, and when. It knows a kernel only by a line of text.

    interface   what a compiler has to offer
    plugin      the side that runs tests: tells the daemon of each kernel, and starts the workers
    worker      a compile worker's process
    locks       each kernel is compiled once
    triton_*    the interface, for Triton
"""
