"""Tables and their columns, from files or from memory."""
