"""Say why a node, a group or an element has the power that it has, and how a tenant or a rule stands."""
