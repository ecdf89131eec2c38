clerk: {role: Clerk, goal: Keep customers, tools: [read_file]}
