name: a missing runner is copied to the site, and a login script's output is skipped
settings: {login: "ssh://ada@login.example", work-dir: /scratch/davit}
steps:
  - call: workloads.list
    ssh:
      - {run: {$contains: davit-runner}, reply: {exit-code: 97}}
      - {run: {$contains: /scratch/davit/bin}, reply: {exit-code: 0}}
      - {write-file: {$contains: /scratch/davit/bin/davit-runner-}, mode: "0700"}
      - run: {$contains: davit-runner}
        reply: {stdout: "Welcome!\n--- davit-runner ---\n{\"Ok\": [\"u1.2\", \"stray\"]}\n"}
    result: [{uid: u1, attempt: 2}]
---
name: a reply that is cut off leaves the outcome unknown, and one that never began does not
settings: {login: "ssh://ada@login.example", work-dir: /scratch/davit}
steps:
  - call: workloads.delete
    with: {id: {uid: u1}}
    ssh:
      - {run: {$contains: davit-runner}, reply: {stdout: "\n--- davit-runner ---\n{\"Ok\"", exit-code: 137}}
    error: {kind: unknown-outcome}
  - call: workloads.observe
    with: {ids: [{uid: u1}]}
    ssh:
      - {run: {$contains: davit-runner}, reply: {stderr: "sh: cannot execute binary file\n", exit-code: 126}}
    error: {kind: unavailable, message: {$contains: "setting `runner`"}}
