package launcher

// docs/report.md describes this format, and users have it stored.
type snapshotJSON struct {
	Groups      []groupJSON `json:"groups"`
	Stacks      []stackJSON `json:"stacks"`
	SilentHosts []string    `json:"silent_hosts"`
}

type groupJSON struct {
	Summary     string             `json:"summary"`
	Activity    Activity           `json:"activity"`
	Command     *string            `json:"command"`
	Initialized bool               `json:"initialized"`
	Finalized   bool               `json:"finalized"`
	Waiting     bool               `json:"waiting"`
	Late        bool               `json:"late"`
	Ranks       []rankActivityJSON `json:"ranks"`
}

type rankActivityJSON struct {
	Job        int     `json:"job"`
	Rank       int     `json:"rank"`
	Host       string  `json:"host"`
	Pid        *int    `json:"pid"`
	CPU        int     `json:"cpu_percent"`
	KernelWait *string `json:"kernel_wait"`
	Stack      *int    `json:"stack"`
}

type stackJSON struct {
	Frames *string `json:"frames"`
	Error  *string `json:"error"`
}

// MarshalJSON implements [json.Marshaler].
func (s *Snapshot) MarshalJSON() ([]byte, error) {
	out := snapshotJSON{Groups: []groupJSON{}, Stacks: []stackJSON{}, SilentHosts: []string{}}
	stackIndex := make(map[[2]string]*int)
	for i, g := range s.stacks() {
		stackIndex[[2]string{g[0].Stack, g[0].NoStack}] = &i
		out.Stacks = append(out.Stacks, stackJSON{unless(g[0].Stack, ""), unless(g[0].NoStack, "")})
	}
	for _, g := range s.Groups {
		like := g[0].likeness()
		group := groupJSON{
			Summary: describeGroup(g), Activity: like.Activity, Command: unless(like.Command, ""),
			Initialized: like.Initialized, Finalized: like.Finalized, Waiting: like.Waiting, Late: like.Late,
		}
		for _, k := range g {
			group.Ranks = append(group.Ranks, rankActivityJSON{
				k.Job, k.Rank, k.Host, unless(k.Pid, 0), k.CPU, unless(k.KernelWait, ""), stackIndex[[2]string{k.Stack, k.NoStack}],
			})
		}
		out.Groups = append(out.Groups, group)
		if like.Activity == ActivityUnknown && like.Command == "" {
			out.SilentHosts = hostsOf(g)
		}
	}
	return marshalLine(out)
}
