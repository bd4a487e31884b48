"""Staging an import in short transactions, and revealing it in one."""
