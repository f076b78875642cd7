"""`--batch`: gathering a run's requests into batches, and waiting for those or for an earlier run's."""
