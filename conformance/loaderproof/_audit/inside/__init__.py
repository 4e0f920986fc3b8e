"""What runs in the ranks of an audit, in the user's interpreter."""
