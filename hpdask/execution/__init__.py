"""Task graphs, their memory plans, and the executors that run them."""
