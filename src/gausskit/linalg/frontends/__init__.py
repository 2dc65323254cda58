"""Other libraries' arrays that need more than a view of their memory."""
