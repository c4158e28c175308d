# Paper A's experiment, with its closed protocol and with unenrolled impostors, in both readings of its distance.
# Each point's notebook holds Tables 1 to 3 beside the paper's; results.csv has the cohort that the paper advises.
notebook: 05_cohort_experiments
parameters:
  corpus: demo-80 # synthetic, at the paper's size; for real speech, write asc or the path of a manifest
  distance: auto
  lower_limit: 1
grid:
  protocol: [closed, open]
  measure: [ratio, cross]
