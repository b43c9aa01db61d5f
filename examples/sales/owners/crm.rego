# The CRM owner's policy, for OPA.
package crm

default allow := false

allow if {
	input.action.name == "crm.account"
	"sales" in input.subject.properties.roles
	input.context.agent.trust_level >= 2
}

fields := ["id", "name"] if input.context.agent.region != "eu"

limits := {"calls": 20}
