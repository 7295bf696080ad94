"""Forks xdist's workers from a warm parent, which has imported the suite's libraries.

The parent runs no code of the suite. It imports only libraries, and keeps only those that a fork
carries over whole. A worker then starts as xdist's always do: it loads plugins and conftests, and
collects. When it comes to a library that the parent has, it takes the parent's, once it has checked
that an import of its own would have met the same conditions.

So a wrong guess about what the suite imports costs time, and never a result. A worker that fails
the check exits before it has run a test, and its place is taken by one that imports everything.

    suite_files, scan, walk   which libraries will be imported, from the source and `history`
    importer, snapshot        import them, and undo an import that turns out to be unsafe
    watch                     what an import did, which `shared` keeps
    leftovers, generators     whether a fork carries that over; `local` is stricter
    held                      hands the libraries to a worker, with `comparison` and `effects`
    parent, link              the parent's process, and the requests that it serves
    controller, worker, end   the plugins at either end, and a forked worker's exit

If pytest was started plainly, the controller imports the conftests' libraries itself and the parent
is its fork, so that those are imported once in all. Otherwise the parent is a new interpreter,
which imports beside the controller.
"""
