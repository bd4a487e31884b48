"""The log of served lists, and the reports that are made from it. It loads no web framework."""
