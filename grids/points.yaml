# A table of systems that have different settings. The report gives each one's paired difference from the first.
notebook: 08_one_experiment
parameters:
  corpus: demo # synthetic; for real speech, write asc or the path of a manifest
points:
  - {system: gmm-ubm, normalisation: raw}
  - {system: gmm-ubm, normalisation: s_norm, mixtures: 64}
  - {system: hmm-cohort, cohort_size: 5}
  - {system: default}
