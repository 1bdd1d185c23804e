"""The claims of the two papers that raysgns follows, a script each. docs/papers.md has the results."""
