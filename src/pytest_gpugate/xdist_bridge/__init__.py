"""Everything that touches the private names of xdist and execnet; names.py lists them.

The controller has a scheduler, which checks each worker's collection and sees to the tests of a
worker that has gone, and a source, which starts and ends workers. Which test runs where is between
the workers and the daemon; see worker_loop.py.
"""

# Keys of xdist's workerinput and workeroutput
SERIAL = "gpugate_serial"
MODE = "gpugate_mode"
LAST_ORDER = "gpugate_last_order"
LAST_ORDER_AT = "gpugate_last_order_at"
