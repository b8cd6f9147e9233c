# What `davit translate` pretends that the runner says to a submission.
- {request: RUN *, stdout: "\n--- davit-runner ---\n{\"Ok\": {\"Job\": \"1\"}}\n"}
