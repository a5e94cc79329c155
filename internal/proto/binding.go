package proto

import "slices"

// A Binding says which CPUs and GPUs ranks get. See topology.Request.
type Binding struct {
	Unit                     string
	MapCount, PerUnit, Group int
	Fill                     bool
	Width                    int
	Threads                  bool

	BindTo    string
	BindCount int
	UserCPUs  string
	CPUSet    string
	ThreadSet bool
	Ordered   bool
	Overload  bool

	GPUs int
}

// NeedsGPUs reports whether a host must list its GPUs.
func (b Binding) NeedsGPUs() bool { return b.GPUs > 0 || CountsGPUs(b.Unit) || b.BindTo == "gpu" }

// CountsGPUs reports whether a unit may stand for GPUs. "auto" does on a host that has some.
func CountsGPUs(unit string) bool { return unit == "gpu" || unit == "auto" }

// NeedsTopology reports whether a host must look at its CPUs or GPUs, in a job
// with the given [Prepare.CPUs].
func (b Binding) NeedsTopology(cpus []string) bool {
	return b.PerUnit > 0 || b.NeedsGPUs() || b.CPUSet != "" || b.BindTo != "none" && (b.BindTo != "" || b.Width > 0 || len(cpus) > 0)
}

// NeedsTopology reports whether any of the job's hosts must.
func (p *Prepare) NeedsTopology() bool {
	if len(p.AppBindings) == 0 {
		return p.Binding.NeedsTopology(p.CPUs)
	}
	return slices.ContainsFunc(p.AppBindings, func(b Binding) bool { return b.NeedsTopology(p.CPUs) })
}

// BindingOf returns how the ranks of an app are bound.
func (p *Prepare) BindingOf(app int) Binding {
	if len(p.AppBindings) > 0 {
		return p.AppBindings[app]
	}
	return p.Binding
}

// GPUApp returns the app whose variables say which GPUs a job may use, given its
// [Prepare.AppBindings]: the first that needs any.
func GPUApp(bindings []Binding) int { return max(0, slices.IndexFunc(bindings, Binding.NeedsGPUs)) }
