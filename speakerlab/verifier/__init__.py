"""The verifier: enrolment, the threshold estimator, the phrase check, decisions, the saved file and its migration."""
