package dialect

import "github.com/goplugin/goplugin/internal/runtime/attach"

// Terraform is the name of the preset for Terraform's and OpenTofu's providers.
const Terraform = "terraform"

func init() { register(terraform{}) }

// terraform is hashicorp/go-plugin's protocol with a fixed cookie, and with attach details in a variable.
type terraform struct{ hashicorp }

func (d terraform) Traits() Traits {
	traits := d.hashicorp.Traits()
	traits.Preset, traits.Family, traits.Versions = Terraform, "terraform", []int{5, 6}
	traits.CookieKey = "TF_PLUGIN_MAGIC_COOKIE"
	traits.CookieValue = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2"
	traits.FilePrefix = "terraform-provider-"
	traits.AttachVariable, traits.ForeignAttach = attach.EnvTerraform, true
	return traits
}

func (terraform) FindRunning(value, name string, family Protocol) (attach.Details, error) {
	return attach.FromTerraform(value, name, family.Describe())
}

func (terraform) AnnounceWaiting(details attach.Details, _ string) (Waiting, error) {
	value, err := attach.FormatTerraform(details)
	return Waiting{Value: value}, err
}
