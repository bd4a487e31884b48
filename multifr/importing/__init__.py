"""Reading users' files into a workspace, from which `store.imports` stores them. Nothing here touches the database."""
