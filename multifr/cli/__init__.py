"""The command line, the demo and the traffic simulator."""
