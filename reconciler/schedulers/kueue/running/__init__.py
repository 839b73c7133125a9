"""The parts of `jobs`: read pods and Workloads (`objects`, `listing`, `follow`), and join them into jobs (`index`)."""
