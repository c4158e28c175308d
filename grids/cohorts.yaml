# The variable cohort's radius against its lower limit. The 25 points share one training and one scoring.
notebook: 05_cohort_experiments
parameters:
  corpus: demo
grid:
  distance: [10, 15, 20, 25, 30]
  lower_limit: [1, 2, 3, 5, 8]
