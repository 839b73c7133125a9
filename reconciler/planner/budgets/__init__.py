"""The limits on power: which caps count toward each, and how low each is now."""
