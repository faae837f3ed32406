"""The `maskwire` command. Its interface is the command line; its modules are private."""
