"""What training threads run between the start of a block and its end, with no need of the interpreter."""
