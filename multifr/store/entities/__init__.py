"""What users and items have alike: ids, keys, labels and their history."""
