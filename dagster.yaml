# playmill's Dagster instance. The copy in a store is written again at each start.
instance_class:
  module: playmill_assets.internals
  class: Instance
telemetry:
  enabled: false
nux:
  enabled: false
# A store has one writer, which uses every core and the GPU, so further runs would only wait.
run_queue:
  max_concurrent_runs: 1
  dequeue_interval_seconds: 1
# Dagster's own launcher needs a code server, whose port has no login.
run_launcher:
  module: playmill_assets.internals
  class: ProcessLauncher
# Steps write to the event log. Capturing their stdout would start two more processes a run.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
retention:
  sensor:
    purge_after_days:
      skipped: 1
      failure: 1
