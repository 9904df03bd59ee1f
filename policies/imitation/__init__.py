"""Starting from recorded episodes, or from a teacher."""
