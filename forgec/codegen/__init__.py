"""From the typed tree to LLVM IR, and LLVM's optimiser. Each backend subclasses `writer.Writer`."""
