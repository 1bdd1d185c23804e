"""From files and tables to shards of int32 tokens."""
