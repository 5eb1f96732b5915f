"""From frozen features to a retriever: a start, gradient steps, then the hubness bank and its gate."""
