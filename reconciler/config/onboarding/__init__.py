"""Start a config repository: from the templates (`init`), or from another tool's inventory (`import`)."""
