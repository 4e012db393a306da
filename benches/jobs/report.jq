# Makes records, sends them through JSON text, and groups and summarises them.
range(4) as $round
| [range(6000) | {
    id: .,
    user: "user \(. * 7919 % 701)",
    tags: [range(. % 7) | "tag \(. * $round)"],
    path: ([range(1 + . % 5) | "part\(.)"] | join("/"))
  }]
| tojson | fromjson
| group_by(.user)
| map({key: .[0].user, value: {tags: (map(.tags[]) | unique), depth: (map(.path | split("/") | length) | add)}})
| from_entries | tojson | length
