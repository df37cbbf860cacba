"""Where tasks run: this process, local workers or a cluster, with their scratch space and memory."""
