"""The virtual machine, which assembles a tree to bytecode and interprets it on blocks of rows."""
