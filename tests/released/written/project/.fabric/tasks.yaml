draft: {description: "Answer {input}", expected_output: A sentence., agent: clerk}
polish: {description: Shorten it., agent: clerk, context: [draft]}
