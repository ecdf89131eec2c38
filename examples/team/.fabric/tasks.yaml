facts:
  description: Read {input} and list what changed, breaking changes first.
  expected_output: A bullet for each change.
  agent: analyst

outline:
  description: Outline a release announcement in the house style.
  expected_output: Three headings.
  agent: writer
  context: []  # needs no other task, so it runs beside `facts`

announcement:
  description: Write the announcement from the facts and the outline.
  expected_output: Markdown, under 150 words.
  agent: writer
  context: [facts, outline]
