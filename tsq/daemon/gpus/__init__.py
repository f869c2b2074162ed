"""What the daemon knows of the machine's GPUs, and of the other queues that use them."""
