"""The claims of the two papers that raysgns follows, a script each. benchmarks/papers/README.md has the results."""
