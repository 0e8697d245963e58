"""Audit a pickup bonus on Taxi, repair it, and measure which reward teaches the task. Writes comparison.html."""

import rewardsmith as rs

report = rs.audit("Taxi-v4", bonus="3 * (action == 4)")
result = rs.compare(report, learner="q", steps=100_000, seeds=5, jobs=2)
print(result)
result.save_html("comparison.html")
