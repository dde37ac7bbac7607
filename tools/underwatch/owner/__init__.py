"""What the process that holds a link does for its clients, and for the services of each boot."""
