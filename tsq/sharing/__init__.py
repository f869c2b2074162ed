"""What all the users of a machine share: leases on its GPUs, notices, and the canary."""
