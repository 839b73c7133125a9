"""What placement works on: the requests, the free GPUs, the rules' counts and the spare power."""
